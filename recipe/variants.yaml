# The oldest systems that the package runs on. `make conda` gives the version of Python.
c_stdlib:
  - if: linux
    then: sysroot
    else: macosx_deployment_target
c_stdlib_version:
  - if: linux
    then: "2.28"
    else: "11.0"
