"""The operators of the domain `yaourt.ortops.fused_kernel.cuda`."""
