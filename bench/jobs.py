"""Every job, by name."""

from bench import kernel_jobs, linear_jobs, nonlinear_jobs, tree_jobs

JOBS = tree_jobs.JOBS | linear_jobs.JOBS | kernel_jobs.JOBS | nonlinear_jobs.JOBS
