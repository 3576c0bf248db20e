"""What answers the model between its turns: tools, and environment classes, as TRL takes them."""
