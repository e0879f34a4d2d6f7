import signal

# A shell starts background jobs with SIGINT ignored, and every child process would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
