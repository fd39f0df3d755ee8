"""Methods that answer a Dask collection with a lazy one."""

import copy
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, cast

from sklearn.utils.validation import check_is_fitted

from stagewise.data.containers import is_dask
from stagewise.extras import needs_extra

Method = TypeVar("Method", bound=Callable[..., Any])


def by_partition(method: Method) -> Method:
    """For a method of `(X, ...)` whose result has an item for each row."""

    @wraps(method)
    def dispatch(self: Any, X: Any, *options: Any, **named: Any) -> Any:
        if not is_dask(X):
            return method(self, X, *options, **named)
        with needs_extra("dask"):
            from stagewise.distributed.predicting import predict_lazily

        check_is_fitted(self)
        # A copy outlasts a refit. Dask runs a task on each thread, so one thread is their share.
        own = copy.copy(self).set_params(n_jobs=self.n_jobs or 1)
        vars(own).pop("callbacks", None)
        columns = self.classes_.tolist() if method.__name__ == "predict_proba" else None
        return predict_lazily(partial(_call, own, method.__name__, options, named), X, columns)

    return cast(Method, dispatch)


def _call(estimator: Any, method: str, options: Any, named: dict[str, Any], X: Any) -> Any:
    return getattr(estimator, method)(X, *options, **named)
