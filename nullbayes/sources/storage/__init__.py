"""File storage: local disks, object stores, web servers and archives."""
