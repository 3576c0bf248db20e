# GDPO with conflicts projected out of the objectives' gradients (arXiv 2001.06782). Local backend only.
name: pcgrad
