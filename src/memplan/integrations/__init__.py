"""Entry points in the terms of other systems: ``usmp``, ``onert``, ``executorch`` and ``torch``."""
