"""`kubectl tailrace`. It works through kubectl, so it has exactly the user's context, credentials and rights."""
