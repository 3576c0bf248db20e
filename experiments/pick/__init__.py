"""`samrpo pick`: the stored models to choose among, and their evaluation alone and in blends."""
