# WEFT_LIBRARY(NAME, VARIABLE, HEADER, LIBRARY, FUNCTION, PACKAGES)
# Adds --with-NAME=PREFIX and sets VARIABLE_LIBS. A prefix becomes the RUNPATH, which
# LD_LIBRARY_PATH overrides.
AC_DEFUN([WEFT_LIBRARY], [
  AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1=PREFIX], [where $1 is installed])],
    [], [with_$1=yes])
  WEFT_FIND_LIBRARY([$1], [$2], [$3], [$4], [$5() == 0], [$6])
])

# WEFT_FIND_LIBRARY(NAME, VARIABLE, HEADER, LIBRARY, EXPRESSION, PACKAGES)
# Checks that HEADER and LIBRARY can be used, and sets VARIABLE_LIBS. The caller has added the option
# --with-NAME.
AC_DEFUN([WEFT_FIND_LIBRARY], [
  $2_LIBS=-l$4
  AS_CASE([$with_$1],
    [no], [AC_MSG_ERROR([Weft cannot be built without $1: install $6])],
    [yes], [],
    [AS_IF([test ! -f "$with_$1/include/$3"],
       [AC_MSG_ERROR([$with_$1/include/$3 does not exist: correct --with-$1, or install $6])])
     weft_prefix=`cd "$with_$1" && pwd`
     weft_libdir=$weft_prefix/lib
     AS_IF([test -e "$weft_prefix/lib64/lib$4.so"], [weft_libdir=$weft_prefix/lib64])
     AS_IF([test "$weft_prefix" != /usr],
       [CPPFLAGS="$CPPFLAGS -isystem $weft_prefix/include"
        $2_LIBS="-L$weft_libdir -Wl,--enable-new-dtags,-rpath,$weft_libdir -l$4"])])
  AC_MSG_CHECKING([for $1])
  weft_saved_libs=$LIBS
  LIBS="$$2_LIBS $LIBS"
  AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <$3>]], [[return $5;]])],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     AC_MSG_ERROR([$1 was not found: install $6, or pass --with-$1=PREFIX])])
  LIBS=$weft_saved_libs
  AC_SUBST([$2_LIBS])
])

# WEFT_HEADER(HEADER, PACKAGES)
# Checks for a header-only library. It only preprocesses, because compiling would take seconds.
AC_DEFUN([WEFT_HEADER], [
  AC_MSG_CHECKING([for $1])
  AC_PREPROC_IFELSE([AC_LANG_SOURCE([[#include <$1>]])],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     AC_MSG_ERROR([$1 was not found: install $2])])
])

# WEFT_HEADER_LIBRARY(HEADER, PACKAGES, CONDA-PACKAGE)
# Is WEFT_HEADER, for a library that some distributions do not package.
AC_DEFUN([WEFT_HEADER_LIBRARY], [
  WEFT_HEADER([$1], [$2. If your distribution lacks it, take the headers from $3 on conda-forge or from the library's own release, and pass CPPFLAGS=-IFOLDER. scripts/portable builds Weft with no such packages])
])
