"""The pipeline's components. Each hands over to one step of the seqrec in the image."""

from kfp import dsl

# The pipeline sets the image. Nothing is installed when a step starts.
component = dsl.component(base_image="seqrec", install_kfp_package=False)
