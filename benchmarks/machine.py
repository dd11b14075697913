"""The machine's pace, which on a shared host changes from one minute to the next."""

import time

import torch


def print_pace(seconds=3):
    rows, inputs, outputs = 1460, 1280, 5120  # CLIP's largest product
    x, weight = (torch.randn(count, inputs).bfloat16() for count in (rows, outputs))
    began, products = time.perf_counter(), 0
    while (taken := time.perf_counter() - began) < seconds:
        torch.nn.functional.linear(x, weight)
        products += 1
    rate = 2 * rows * inputs * outputs * products / taken
    print(f"The CPU multiplies bfloat16 matrices at {rate / 1e9:.0f} GFLOP/s")
