"""How each engine lists, describes and reads its tables, over a connection from any driver.

The modules of the same names in the parent package open such a connection from a URL.
"""
