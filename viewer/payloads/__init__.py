"""What is sent to the page: traces, forecasts and rules as JSON."""
