"""The stages of a scan: count, propose, attribute, classify, enrich and rank."""
