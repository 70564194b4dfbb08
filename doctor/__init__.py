"""Diagnoses this machine. It imports only the standard library, so it works when everything else is broken."""
