"""The page: a Dash app, and the same page as one offline file."""
