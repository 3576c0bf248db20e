# GDPO, with a boost for rewards that vary in few groups, on their positive terms only (arXiv 2610.00574).
name: dara
