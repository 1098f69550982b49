# Defines awpd::awpd, the shared library, and awpd::static.
get_filename_component(_awpd_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
if(NOT TARGET awpd::awpd)
  add_library(awpd::awpd SHARED IMPORTED)
  set_target_properties(awpd::awpd PROPERTIES
    IMPORTED_LOCATION "${_awpd_prefix}/lib/libawpd.so.0"
    INTERFACE_INCLUDE_DIRECTORIES "${_awpd_prefix}/include")
  add_library(awpd::static STATIC IMPORTED)
  set_target_properties(awpd::static PROPERTIES
    IMPORTED_LOCATION "${_awpd_prefix}/lib/libawpd.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_awpd_prefix}/include"
    INTERFACE_LINK_LIBRARIES "pthread;dl;m")
endif()
unset(_awpd_prefix)
