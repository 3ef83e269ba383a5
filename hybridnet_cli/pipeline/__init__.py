"""What the commands share: the job, and reading and writing each stage's files."""
