"""The HTML report and the dashboard, drawn from the store alone."""
