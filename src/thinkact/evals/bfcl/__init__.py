"""The Berkeley Function Calling Leaderboard as a suite. Its data is read at run time."""
