"""Random histories and questions, against the definitions of the manual written out in plain Python."""

import pytest

pytest.register_assert_rewrite("oracle.histories", "oracle.questions")
