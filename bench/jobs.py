"""Every job, by name."""

from bench import gpu_jobs, gradient_jobs, kernel_jobs, linear_jobs, nonlinear_jobs, tree_jobs

JOBS = (
    tree_jobs.JOBS
    | linear_jobs.JOBS
    | kernel_jobs.JOBS
    | nonlinear_jobs.JOBS
    | gradient_jobs.JOBS
    | gpu_jobs.JOBS
)
