# Our control: GDPO with the mean weights of the SA-MRPO run that has the same settings and seed.
name: gdpo_matched
