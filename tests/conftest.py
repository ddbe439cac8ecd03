import os
from pathlib import Path

# Tests need no GPU, though `make gpu-check` gives some one. They keep their programs out of the user's cache.
os.environ["JAX_PLATFORMS"] = os.environ.get("LSAM_TEST_DEVICE", "cpu")
os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parent.parent / ".pytest_cache" / "xdg")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
