"""An unsharded PyTorch trainer that Tessera's results are held against.

It follows TorchRec's documented behaviour and shares no code with the product. It needs only torch
and numpy, so that it also runs on an offline GPU host.
"""
