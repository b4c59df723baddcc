# open_device, the one function that knows every device. Those above it see only the interface.
add_library(device_open STATIC open.cpp)
target_link_libraries(device_open PUBLIC device PRIVATE device_soft device_verbs)
set_target_properties(device_open PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
dapple_strict(device_open)
