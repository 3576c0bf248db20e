"""A report's tables, and their Markdown, LaTeX and CSV formats."""
