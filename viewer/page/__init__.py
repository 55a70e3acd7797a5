"""The HTML of the page, as it is served and as one offline file."""
