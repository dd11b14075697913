"""Audio in, stems out."""
