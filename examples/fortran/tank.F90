! A tank drains through a long pipe. train.py writes friction.c, and builds this.
program tank
  use iso_c_binding, only: c_double, c_long_double
  implicit none

  interface
    subroutine friction_predict(input, output, arena) bind(c)
      import :: c_double
      real(c_double), intent(in) :: input(2)
      real(c_double), intent(out) :: output(1)
      type(*), intent(inout) :: arena(*)
    end subroutine
  end interface

  real(c_double), parameter :: length = 200, diameter = 0.1d0, roughness = 1d-3, area = 5
  real(c_double), parameter :: gravity = 9.81d0, viscosity = 1d-6, dt = 0.01d0

  print '(a, f0.2, a)', 'by the network, it is half empty after ', half_empty(.true.), ' s'
  print '(a, f0.2, a)', "by Colebrook's equation, after ", half_empty(.false.), ' s'

contains

  real(c_double) function by_network(reynolds)
    real(c_double), intent(in) :: reynolds
    ! A local arena lets every thread have its own. This type is aligned well enough.
    real(c_long_double) :: arena(ARENA_BYTES / 8)
    real(c_double) :: factor(1)
    call friction_predict(log10([reynolds, roughness]), factor, arena)
    by_network = factor(1)
  end function

  real(c_double) function by_colebrook(reynolds)
    real(c_double), intent(in) :: reynolds
    real(c_double) :: root
    integer :: i
    root = 8
    do i = 1, 20
      root = -2 * log10(roughness / 3.7d0 + 2.51d0 * root / reynolds)
    end do
    by_colebrook = root**(-2)
  end function

  real(c_double) function half_empty(uses_network) result(time)
    logical, intent(in) :: uses_network
    real(c_double) :: level, speed, factor, losses
    level = 4
    speed = 0.1d0
    time = 0
    do while (level > 2)
      if (uses_network) then
        factor = by_network(speed * diameter / viscosity)
      else
        factor = by_colebrook(speed * diameter / viscosity)
      end if
      losses = (1 + factor * length / diameter) * speed**2 / 2
      speed = speed + dt * (gravity * level - losses) / length
      level = level - dt * speed * atan(1d0) * diameter**2 / area
      time = time + dt
    end do
  end function
end program
