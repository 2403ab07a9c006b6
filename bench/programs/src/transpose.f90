! Receives a matrix of 256-byte cells row by row, and stores it column by column.
program transpose_to_disk
  use iso_fortran_env, only: real64
  implicit none
  integer, parameter :: rows = 64, columns = 256, values = 32
  real(real64) :: cell(values)
  character(len=4096) :: path
  integer :: file, cell_length, row, column, i

  call get_command_argument(1, path)
  inquire (iolength=cell_length) cell
  open (newunit=file, file=trim(path), status='replace', access='direct', recl=cell_length)
  do row = 0, rows - 1
    do column = 0, columns - 1
      do i = 1, values
        cell(i) = real((row*columns + column)*values + i, real64)/7
      end do
      write (file, rec=column*rows + row + 1) cell
    end do
  end do
  close (file)
end program transpose_to_disk
