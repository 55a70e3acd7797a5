"""The runs that the server holds, with the files that they read and the jobs that work on them."""
