"""Standard errors, which a file holds in place of the rows that they come from."""

from collections.abc import Mapping
from dataclasses import replace

from jaxreg.linear import Inference
from jaxreg.storage.documents import Document
from jaxreg.storage.schemas.base import attributes, described

BY_COVARIANCE = {"covariance": "covariance", "standard errors": "se", "F": "f_statistic"}
OF_THE_FIT = {
    "residual standard error": "sigma",
    "residual degrees of freedom": "df_resid",
    "rank": "rank",
    "residual sum of squares": "rss",
    "total sum of squares": "tss",
    "log likelihood": "log_likelihood",
    "centre": "origin",
    "root of the covariance about the centre": "variance_root",
    "status": "status",
}
BY_ROW = {
    "residuals": "residuals",
    "leverage": "leverage",
    "leave-one-out residuals": "loo_residuals",
}


def write(found: Mapping[str, Inference]) -> Document | None:
    """From the inference by each kind of covariance, among which the classical must be."""
    if not found:
        return None
    each = {cov: described(one, BY_COVARIANCE) for cov, one in found.items()}
    return described(found["classical"], OF_THE_FIT) | {"covariances": each}


def read(document: Document | None) -> dict[str, Inference]:
    if document is None:
        return {}
    absent = dict.fromkeys([*BY_COVARIANCE.values(), *BY_ROW.values()])
    shared = Inference(**attributes(document, OF_THE_FIT), **absent)
    return {
        cov: replace(shared, **attributes(own, BY_COVARIANCE))
        for cov, own in document["covariances"].items()
    }
