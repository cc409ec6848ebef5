"""A second device, "second", that holds real data and is as strict as CUDA, but needs no GPU.

Its tensors belong to torch's PrivateUse1 backend, and carry a CPU storage on which every operator
runs its CPU kernel. The package is imported with "cuda" read as "second", so its CUDA branches are
the ones that run. There is one device index, and no streams, cuDNN or kernels.

It stands on private parts of torch and cannot be undone, so it needs a process of its own:
`pytest -p second_device.plugin` runs the tests that take `device` on it.
"""

NAME = "second"
