"""The porosity of a rock from a micro-CT stack of any size.

python micro_ct.py STACK OUT, where STACK is a TIFF or a folder of slices.
"""

import sys

import bayesmorph

stack_path, output_path = sys.argv[1:]
# A large stack stays in its file, and is labelled a window at a time as it is written.
stack = bayesmorph.io.read(stack_path, channel_axis=None, lazy="auto")
result = bayesmorph.segment(stack, 3)
bayesmorph.io.write(output_path, result)

pores, *solids = (found["pixels"] for found in result.summary()["classes"])
print(f"porosity: {pores / (pores + sum(solids)):.1%}")
