"""Decides whether a finding is a mistake: facts become features, and a fitted model weighs them."""
