"""`run --report`: measures each DataLoader and pool, and says whether its workers have helped."""
