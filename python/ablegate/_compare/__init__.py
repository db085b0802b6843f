"""`python -m ablegate`: compares ablegate with XNNPACK, and with OpenVINO, on given models."""
