"""Python-based backends. These modules run inside Triton's Python stub."""

PLAN_OPTIONS_VARIABLE = "TRITONPACK_PLAN_OPTIONS"
"""What the native TensorRT backend takes from --backend-config, which Python-based ones never see."""
SCRATCH_VARIABLE = "TRITON_AWS_MOUNT_DIRECTORY"
"""Names a folder that lasts as long as the server. Triton downloads models into it."""
