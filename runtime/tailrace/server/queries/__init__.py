"""Interactive queries: `model` says what is asked, `routing` finds who can answer, and `reading` answers."""
