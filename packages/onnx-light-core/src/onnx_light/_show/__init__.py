"""Results for people to read: paragraphs and tables, as text for a terminal or as HTML for a notebook."""
