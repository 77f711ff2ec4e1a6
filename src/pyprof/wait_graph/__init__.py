"""Who waits for whom, and which waits can never end. Dumps and recordings share it."""
