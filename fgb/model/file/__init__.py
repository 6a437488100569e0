"""The model file, whose format `docs/saving.md` defines. Every version must open for ever."""
