# DARA, with its boost on negative terms too.
name: dara_sym
