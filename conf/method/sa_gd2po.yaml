# Ours: SA-MRPO's weights, then GD2PO's SNR filter on the weighted terms.
name: sa_gd2po
