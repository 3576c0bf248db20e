"""The checks of `samrpo doctor`. Each yields findings, which say what is wrong and how to fix it."""
