from setuptools import find_namespace_packages, find_packages, setup

# The configs stay at the top of the checkout, as in other Detectron2 projects, and install inside weak_d2.
configs = ["weak_d2.configs", *(f"weak_d2.configs.{name}" for name in find_namespace_packages("configs"))]
setup(
    packages=find_packages(include=["weak_d2*", "boicr_d2*", "fdl_d2*"]) + configs,
    package_dir={"weak_d2.configs": "configs"},
    package_data={"": ["*.yaml", "*.py", "*.jinja", "py.typed"]},
)
