"""LAPACK's and cuSOLVER's routines as loops of plain ops, on real or complex matrices."""
