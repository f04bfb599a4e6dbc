"""Every job, by name."""

from bench import linear_jobs, tree_jobs

JOBS = tree_jobs.JOBS | linear_jobs.JOBS
