"""From runs to a page, figures and tables."""
