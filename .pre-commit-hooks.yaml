- id: forewarn
  name: forewarn
  description: Check PyTorch models without their weights.
  entry: forewarn check --force-exclude
  # An environment of pre-commit's own would download torch, and still lack the project's packages.
  language: system
  types_or: [python, jupyter]
  # Forewarn runs its own jobs, and each further copy would load torch again.
  require_serial: true
