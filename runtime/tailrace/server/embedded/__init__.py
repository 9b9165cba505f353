"""A pod's server for an `Application`, whose one worker is a thread of the user's own process."""
